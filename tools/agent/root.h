// The agent's work in the initramfs.
#pragma once

// Loads the disk drivers, mounts the root and runs its copy of this program.
_Noreturn void root_enter(void);
