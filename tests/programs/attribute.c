// attribute PATH NAME VALUE: sets an extended attribute.
#include "tests/programs/guest.h"

#include <sys/xattr.h>

int main(int argc, char** argv) {
    REQUIRE(argc == 4);
    REQUIRE(setxattr(argv[1], argv[2], argv[3], strlen(argv[3]), 0) == 0);
    return 0;
}
