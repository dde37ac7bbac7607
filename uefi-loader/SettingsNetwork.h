/** @file
  The values of the network's settings.
**/
#pragma once

#include "Settings.h"
#include "SettingsText.h"

/// Four decimal numbers with dots, for one machine.
BOOLEAN ParseAddress(IN TEXT Text, OUT UINT32* Address);

/// The same with a slash and the length of the prefix.
BOOLEAN ParseOwnAddress(IN TEXT Text, OUT UwNetwork* Network);

BOOLEAN ParseKey(IN TEXT Text, OUT UINT8 Key[UW_LINK_KEY_SIZE]);

/// Returns what is wrong with them as a whole, or NULL.
CONST CHAR8* CheckNetworkSettings(IN CONST SETTINGS* Settings);
