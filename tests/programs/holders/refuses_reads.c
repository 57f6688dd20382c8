// Stands for a sandbox that does not allow process_vm_readv.
#include <errno.h>

long process_vm_readv(void) {
    errno = EPERM;
    return -1;
}
