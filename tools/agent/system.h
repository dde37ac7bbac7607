// Bringing the default guest up and down.
#pragma once

// On the root: everything that commands expect to find.
void system_prepare(void);

// Ends every process and leaves the disks clean. `how` is RB_POWER_OFF or RB_AUTOBOOT.
_Noreturn void system_shut_down(int how);
