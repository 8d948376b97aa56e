/* Linked into the programs of the sanitizer builds. */
#undef _FORTIFY_SOURCE
#include <setjmp.h>

/* Debian's Lua raises and yields through this variant of longjmp. ThreadSanitizer does not follow
 * it, so its record of the call stack would grow until it overflowed. */
__attribute__((visibility("default"))) _Noreturn void __longjmp_chk(jmp_buf target, int value)
{
    longjmp(target, value);
}
