// Each takes the words after its name, and returns the exit status.
#pragma once

int mark_command(int count, char** words);
int report_command(int count, char** words);
