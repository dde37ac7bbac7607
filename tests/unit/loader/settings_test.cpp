#include <gtest/gtest.h>

#include <fstream>
#include <random>

#undef NULL // EDK II has its own.
extern "C" {
#include "uefi-loader/Settings.h"
}

namespace {

struct Parsed {
    explicit Parsed(const std::string& text) {
        const std::vector<char> exact(text.begin(), text.end()); // So that ASan sees an overrun.
        const char* const services[] = {"processes", "names", nullptr};
        ok = ParseSettings(exact.data(), exact.size(), services, &settings, &error) != 0;
    }

    static std::u16string text_of(const CHAR16* start) {
        std::u16string text;
        while (*start != 0) {
            text += static_cast<char16_t>(*start++);
        }
        return text;
    }

    bool ok;
    SETTINGS settings{};
    SETTINGS_ERROR error{};
};

std::string file_at(const char* path) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

std::string replaced(const std::string& text, char from, const std::string& to) {
    std::string result;
    for (const char letter : text) {
        result += letter == from ? to : std::string(1, letter);
    }
    return result;
}

std::string utf16(const std::string& text, bool little) {
    std::string result;
    for (const char letter : text) {
        result += little ? std::string{letter, '\0'} : std::string{'\0', letter};
    }
    return result;
}

TEST(Settings, TheFirstReleasesFileReadsTheSameHoweverItWasSaved) {
    const std::string plain = file_at("tests/unit/loader/version-1.conf");
    const std::string windows = replaced(plain, '\n', "\r\n");
    for (const std::string& text :
         {plain, windows, replaced(plain, '\n', "\r"), "\xef\xbb\xbf" + windows,
          "\xff\xfe" + utf16(windows, true), "\xfe\xff" + utf16(windows, false), utf16(plain, true),
          utf16(plain, false), replaced(plain, '\\', "/"), plain.substr(0, plain.size() - 1),
          "# caf\xe9\n" + plain + "\x1a"}) {
        const Parsed parsed(text);
        const SETTINGS& got = parsed.settings;
        ASSERT_TRUE(parsed.ok) << parsed.error.Text << ": " << parsed.error.Problem;
        EXPECT_EQ(Parsed::text_of(got.Next), u"\\EFI\\debian\\shimx64.efi");
        EXPECT_EQ(Parsed::text_of(got.NextOptions), u"root=LABEL=a#1 quiet");
        EXPECT_STREQ(got.Machine, "Gate #2");
        EXPECT_EQ(std::tie(got.Port, got.Baud, got.Divisor), std::tuple(0x2f8, 460800U, 2));
        EXPECT_EQ(std::tie(got.Services, got.PoolMib, got.PanicAfter), std::tuple(1U, 64U, 90U));
        EXPECT_EQ(std::tie(got.Lossless, got.Orders, got.OsMicrocode, got.BootOnFailure),
                  std::tuple(1, 1, 1, 1));
    }
}

TEST(Settings, OnlyTheNextLoaderIsRequired) {
    const Parsed parsed("NEXT=efi//b\xc3\xbcro.efi");
    const SETTINGS& got = parsed.settings;
    ASSERT_TRUE(parsed.ok);
    EXPECT_EQ(Parsed::text_of(got.Next), u"\\efi\\b\u00fcro.efi");
    EXPECT_EQ(std::tie(got.Port, got.Baud, got.Divisor), std::tuple(0x3f8, 115200U, 1));
    EXPECT_EQ(std::tie(got.Services, got.PoolMib, got.BootOnFailure), std::tuple(1U, 0U, 0));

    const Parsed empty("");
    EXPECT_FALSE(empty.ok);
    EXPECT_NE(std::string(empty.error.Problem).find("`next` is missing"), std::string::npos);
}

TEST(Settings, ANoBreakSpaceSeparatesOptions) {
    const Parsed parsed("next\xc2\xa0= a\nnext_options = ro\xc2\xa0quiet");
    EXPECT_EQ(Parsed::text_of(parsed.settings.NextOptions), u"ro quiet");
}

TEST(Settings, ServicesAreAList) {
    EXPECT_EQ(Parsed("services = Names, processes").settings.Services, 3);
    EXPECT_EQ(Parsed("services = names").settings.Services, 2);
    EXPECT_EQ(Parsed("services = none").settings.Services, 0);
}

// As it lies in a partition table: the UEFI specification's appendix A.
std::string bytes_of(const GUID& guid) {
    return {reinterpret_cast<const char*>(&guid), sizeof guid};
}

const std::string guid = "c12a7328-f81f-11d2-ba4b-00a0c93ec93b";
const std::string guid_bytes("\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\0\xa0\xc9\x3e\xc9\x3b", 16);
const std::string no_guid(16, '\0');

TEST(Settings, APartitionIsNamedAsLinuxsToolsPrintIt) {
    for (const std::string& value :
         {guid, "PARTUUID=" + guid, "PARTUUID=\"" + guid + '"', "'partuuid=" + guid + "' # Spare.",
          std::string("C12A7328-F81F-11D2-BA4B-00A0C93EC93B")}) {
        std::string text = "next = a";
        for (const char* key : {"\nscratch = ", "\nexempt = ", "\ntransient = "}) {
            text.append(key).append(value);
        }
        const Parsed parsed(text);
        ASSERT_TRUE(parsed.ok) << value;
        EXPECT_EQ(bytes_of(parsed.settings.Scratch), guid_bytes);
        EXPECT_EQ(bytes_of(parsed.settings.Exempt[0]), guid_bytes);
        EXPECT_EQ(bytes_of(parsed.settings.Exempt[1]), no_guid);
        EXPECT_EQ(bytes_of(parsed.settings.Transient), guid_bytes);
    }
}

TEST(Settings, NoPartitionIsNamedByDefault) {
    for (const char* text :
         {"next = a", "next = a\nscratch = none\nexempt = None\ntransient=none"}) {
        const Parsed parsed(text);
        ASSERT_TRUE(parsed.ok);
        for (const GUID& each :
             {parsed.settings.Scratch, parsed.settings.Exempt[0], parsed.settings.Transient}) {
            EXPECT_EQ(bytes_of(each), no_guid);
        }
    }
}

TEST(Settings, UpToFourPartitionsAreExempt) {
    const std::string rest = guid.substr(1);
    const std::string four =
        "next = a\nexempt = 0" + rest + ",1" + rest + " ,\tPARTUUID=2" + rest + " 3" + rest + ",";
    const Parsed parsed(four);
    ASSERT_TRUE(parsed.ok);
    for (unsigned index = 0; index < UW_MAX_EXEMPT; ++index) {
        EXPECT_EQ(parsed.settings.Exempt[index].Data1, index << 28 | 0x12a7328);
    }
    EXPECT_EQ(Parsed(four + guid).error.Line, 2);
}

TEST(Settings, WhatIsNoPartitionsGuidIsRefused) {
    for (const std::string& value :
         {std::string(), std::string("/dev/sda3"), std::string("5e6f7a8b-02"), "UUID=" + guid,
          guid + "0", guid.substr(1), "g" + guid.substr(1), replaced(guid, '-', "0"),
          guid + ", none", std::string("00000000-0000-0000-0000-000000000000")}) {
        for (const std::string key : {"scratch = ", "exempt = ", "transient = "}) {
            const Parsed parsed(key + value);
            EXPECT_EQ(parsed.error.Line, 1) << key << value;
            EXPECT_EQ(bytes_of(parsed.settings.Scratch), no_guid);
            EXPECT_EQ(bytes_of(parsed.settings.Exempt[0]), no_guid);
        }
    }
    EXPECT_EQ(Parsed("scratch = " + guid + ", " + guid).error.Line, 1);
}

TEST(Settings, TheNextLoaderMayBeElsewhereOrBeLookedFor) {
    EXPECT_EQ(Parsed("next = a").settings.NextVolume, VolumeOwn);
    EXPECT_EQ(Parsed("next = a\nnext_volume = Other").settings.NextVolume, VolumeOther);
    const Parsed named("next = a\nnext_volume = PARTUUID=" + guid);
    EXPECT_EQ(named.settings.NextVolume, VolumeNamed);
    EXPECT_EQ(bytes_of(named.settings.NextPartition), guid_bytes);

    const Parsed automatic("next = AUTO");
    EXPECT_TRUE(automatic.ok && automatic.settings.FindNext);
    EXPECT_EQ(Parsed::text_of(Parsed("next = /auto").settings.Next), u"\\auto");
}

TEST(Settings, ACardIsNamedAsLspciPrintsIt) {
    for (const std::string value : {"3a:1f.7", "pci:3A:1F.7", "0000:3a:1f.7", "PCI:0000:3a:1f.7"}) {
        const Parsed parsed("next = a\nport = " + value);
        ASSERT_TRUE(parsed.ok) << value;
        EXPECT_EQ(parsed.settings.PortKind, PortOfCard);
        EXPECT_EQ(parsed.settings.PortFunction, 0x3aff00);
    }
}

TEST(Settings, APortInMemoryIsNamedAsForLinuxsEarlyConsole) {
    const SETTINGS wide = Parsed("port = mmio32:0x40fedc9000").settings;
    EXPECT_EQ(std::tie(wide.PortKind, wide.PortAddress, wide.PortStride),
              std::tuple(PortInMemory, 0x40fedc9000, 4));
    EXPECT_EQ(Parsed("port = mmio:0xfedc9008").settings.PortStride, 1);
}

TEST(Settings, OnlyAFixedPortIsTakenToHaveTheStandardClock) {
    for (const std::string port : {"pci", "spcr", "dbg2", "00:03.0", "com2\nuart_clock = auto"}) {
        const Parsed parsed("next = a\nbaud = 921600\nport = " + port);
        EXPECT_TRUE(parsed.ok) << port;
        EXPECT_EQ(parsed.settings.UartClock, 0);
    }
    EXPECT_EQ(Parsed("port = pci\nuart_clock = 14745600").settings.Divisor, 8);
}

TEST(Settings, AFaultIsNamedWithItsLineAndLaterLinesStillCount) {
    for (const std::string line : {"colour = red",
                                   "just words",
                                   "pool = 3",
                                   "pool = 16.5",
                                   "pool = -4",
                                   "pool = 1,024",
                                   "pool = 99999999999999999999",
                                   "pool =",
                                   "baud = 100000",
                                   "baud = 230400",
                                   "port = com5",
                                   "port = 0x2f9",
                                   "port = 0x60",
                                   "lossless = maybe",
                                   "services = proceses",
                                   "services =",
                                   "next = b.efi",
                                   "uart_clock = 2000000",
                                   "panic_after = 0x",
                                   "port = pci:",
                                   "port = 00:20.0",
                                   "port = 00:03.8",
                                   "port = 00:03",
                                   "port = 0001:00:03.0",
                                   "port = mmio:0x3f8",
                                   "port = mmio32:0xfedc9008",
                                   "port = mmio:fedc9000",
                                   "card_port = 0",
                                   "next_volume = D:"}) {
        const Parsed parsed("next = a.efi\r\n\r\n" + line + "\r\non_failure = boot\r\n");
        EXPECT_FALSE(parsed.ok) << line;
        EXPECT_EQ(parsed.error.Line, 3) << line;
        EXPECT_EQ(parsed.error.Text, line);
        EXPECT_TRUE(parsed.settings.BootOnFailure) << line;
    }
}

TEST(Settings, AValueIsNeverCutOrGarbledInSilence) {
    for (const std::string& text :
         {"next = " + std::string(300, 'a'), "next = a\nnext_options = " + std::string(5000, 'a'),
          "next = a\nmachine = " + std::string(65, 'a'), std::string("next = caf\xe9.efi"),
          std::string("next = C:\\a.efi"), std::string("next = a\0b", 10)}) {
        const Parsed parsed(text);
        EXPECT_FALSE(parsed.ok) << text;
        EXPECT_NE(parsed.error.Line, 0) << text;
    }
}

TEST(Settings, DamagedFilesGiveAnAnswerThatIsSafeToPrint) {
    const std::string plain = file_at("tests/unit/loader/version-1.conf");
    std::mt19937 random(3);
    for (int round = 0; round < 5000; ++round) {
        std::string text = round % 2 == 0 ? plain : utf16(plain, true);
        for (int hit = 0; hit < 4; ++hit) {
            text[random() % text.size()] = static_cast<char>(random());
        }
        const Parsed parsed(text.substr(0, random() % text.size()));
        ASSERT_EQ(parsed.ok, parsed.error.Problem == nullptr);
        for (const char letter : std::string(parsed.error.Text)) {
            ASSERT_TRUE(letter >= ' ' && letter <= '~');
        }
    }
}

TEST(Settings, TheNetworkIsOffUnlessItHasAnAddress) {
    EXPECT_FALSE(Parsed("next = a").settings.HasNetwork);
    const Parsed parsed("next = a\nNetwork = 192.168.1.20 / 23\ngateway = 192.168.0.1\n"
                        "link = Ethernet\nnetwork_card = 03:01.2\nlink_key = " +
                        std::string(62, '0') + "Fe");
    const UwNetwork& network = parsed.settings.Network;
    ASSERT_TRUE(parsed.ok) << parsed.error.Problem;
    EXPECT_EQ((std::array{network.address, network.mask, network.gateway, network.function}),
              (std::array<UwU32, 4>{0xc0a80114, 0xfffffe00, 0xc0a80001, 0x30a00}));
    EXPECT_EQ(network.link_port, 7577);
    EXPECT_EQ(network.key[31], 0xfe);
}

TEST(Settings, ANetworkThatCannotWorkIsRefusedAndNoKeyIsShown) {
    for (const char* text :
         {"network = 10.0.0.2", "network = 10.0.0/8", "network = 10.0.0.2.1/8", "network = /8",
          "network = 10.0.0.256/8", "network = 010.0.0.2/8", "network = 127.0.0.2/8",
          "network = 10.0.0.2/0", "network = 10.0.0.2/33", "network = dhcp\ngateway = 10.0.0.1",
          "network = 10.0.0.2/24\ngateway = 10.0.1.1", "link = ethernet\nlink_key = firmware",
          "link = ethernet\nnetwork = dhcp", "link_port = 0", "LINK_KEY = 5ec2e7"}) {
        const Parsed parsed(std::string("next = a\n") + text);
        EXPECT_FALSE(parsed.ok) << text;
        EXPECT_EQ(std::string(parsed.error.Text).find("5ec"), std::string::npos);
    }
}

} // namespace
