/** @file
  The meaning of underwatch.conf. This uses no firmware service, so that it is tested on the host.
**/
#pragma once

#include <Base.h>

#include "../hv/boot.h"

#define MAX_PATH_LENGTH 255
#define MAX_OPTIONS_LENGTH 2047
#define MAX_SERVICES 32
#define MIN_POOL_MIB 4
#define NEXT_IS_MISSING "`next` is missing: name the operating system's loader"

#define STANDARD_CLOCK 1843200
#define CLOCKS_PER_BIT 16
#define UART_REGISTERS 8

/// A PCI function's address.
enum { BUS_SHIFT = 16, DEVICE_SHIFT = 11, FUNCTION_SHIFT = 8 };
#define PCI_FUNCTION(Bus, Device, Function)                                                        \
    ((UINT32)((Bus) << BUS_SHIFT | (Device) << DEVICE_SHIFT | (Function) << FUNCTION_SHIFT))

// NOLINTBEGIN(modernize-use-using): this is C, though the tests read it as C++.

typedef enum { VolumeOwn, VolumeOther, VolumeNamed } VOLUME_KIND;

typedef enum {
    PortFixed,    ///< At the I/O address `Port`.
    PortInMemory, ///< At `PortAddress`, with `PortStride`.
    PortOfCard,   ///< On the PCI function `PortFunction`.
    PortOfAnyCard,
    PortOfSpcr,
    PortOfDbg2,
} PORT_KIND;

typedef enum { KeyMissing, KeyGiven, KeyInFirmware } KEY_KIND;

typedef struct {
    CHAR16 Next[MAX_PATH_LENGTH + 1];
    BOOLEAN FindNext; ///< `next = auto`, which leaves Next empty.
    VOLUME_KIND NextVolume;
    GUID NextPartition;
    CHAR16 NextOptions[MAX_OPTIONS_LENGTH + 1];
    CHAR8 Machine[UW_MAX_MACHINE_NAME + 1];
    PORT_KIND PortKind;
    UINT16 Port;
    UINT64 PortAddress;
    UINT8 PortStride;
    UINT32 PortFunction; ///< As UwUart has it.
    UINT32 CardPort;     ///< From 1.
    UINT32 Baud;
    UINT32 UartClock; ///< 0 to find it out, which leaves Divisor unset.
    UINT16 Divisor;
    UINT32 Services; ///< Bit N stands for the Nth name that ParseSettings was given.
    UINT32 PoolMib;  ///< 0 to choose by the size of RAM.
    UINT32 PanicAfter;
    GUID Scratch; ///< A partition that is not named has a GUID of zeros.
    GUID Exempt[UW_MAX_EXEMPT];
    GUID Transient;
    BOOLEAN HasNetwork;
    BOOLEAN NamesCard;
    BOOLEAN LinkIsEthernet;
    KEY_KIND KeyKind;
    UwNetwork Network; ///< Without its registers. It has a port even if the link is not there.
    BOOLEAN Lossless;
    BOOLEAN Orders;
    BOOLEAN Inflation;
    BOOLEAN OsMicrocode;
    BOOLEAN BootOnFailure;
    BOOLEAN Check;
} SETTINGS;

typedef struct {
    UINT32 Line;    ///< From 1, or 0 if the file as a whole is at fault.
    CHAR8 Text[64]; ///< The start of that line, in printable ASCII.
    CONST CHAR8* Problem;
} SETTINGS_ERROR;

// NOLINTEND(modernize-use-using)

/**
  Reads the settings. After an error it goes on, so that the port and the fallback are known.

  @param Services  The names of the services in the image, ended by NULL.
  @retval FALSE    Error has the first fault. Settings has defaults in place of what was bad.
**/
BOOLEAN ParseSettings(IN CONST VOID* Data, IN UINTN Size, IN CONST CHAR8* CONST* Services,
                      OUT SETTINGS* Settings, OUT SETTINGS_ERROR* Error);

/// If the speed is out of reach, the divisor is still the nearest, so that the error can be sent.
BOOLEAN ChooseDivisor(IN UINT32 Clock, IN UINT32 Baud, OUT UINT16* Divisor);
