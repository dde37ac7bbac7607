// Each takes the words after its name, and returns the exit status.
#pragma once

int mark_command(int count, char** words);
int report_command(int count, char** words);
int box_command(int count, char** words);

// The kernel runs this in place of an untrusted program, with that program's words.
int confine_command(int count, char** words);
