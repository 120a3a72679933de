/* Each aarch64 processor of qemu's has the cryptographic extension. With this library preloaded, a
 * program takes its processor for one without, as a Raspberry Pi 3 or 4 has. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/auxv.h>

unsigned long getauxval(unsigned long type) {
    unsigned long (*real)(unsigned long) = dlsym(RTLD_NEXT, "getauxval");
    unsigned long hidden = HWCAP_AES | HWCAP_PMULL | HWCAP_SHA1 | HWCAP_SHA2;
    return type == AT_HWCAP ? real(type) & ~hidden : real(type);
}
