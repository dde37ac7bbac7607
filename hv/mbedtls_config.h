// The parts of Mbed TLS that the image contains.
#pragma once

#define MBEDTLS_POLY1305_C
#define MBEDTLS_SHA256_C
