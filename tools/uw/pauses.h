// Waiting, and the chance that makes it unforeseeable.
#pragma once

void pause_for(double seconds);

// From 0 up to 1.
double random_fraction(void);
