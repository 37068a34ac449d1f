/* What a static program needs in place of a C library. One file of each program includes it, and defines `start`. */
#pragma once

#include <stddef.h>

#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov %rsp, %rdi; and $-16, %rsp; call start");
#else
__asm__(".text\n.globl _start\n_start: mov x0, sp\nbl start");
#endif

/* The compiler calls these to fill and to copy a structure. */
__attribute__((used)) void *memset(void *to, int byte, size_t count)
{
    for (volatile char *at = to; count--; at++)
        *at = (char)byte;
    return to;
}

__attribute__((used)) void *memcpy(void *to, const void *from, size_t count)
{
    for (size_t done = 0; done < count; done++)
        ((volatile char *)to)[done] = ((const char *)from)[done];
    return to;
}
