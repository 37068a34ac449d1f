/* System calls without a C library. Each returns the kernel's answer: a failure is a negative errno. */
#pragma once

#include <stddef.h>
#include <sys/syscall.h>

static inline long system_call(long number, long a, long b, long c, long d, long e)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return x0;
#else
#error "agentrt runs on x86-64 and aarch64"
#endif
}

/* KERNEL(openat, directory, path, flags) makes that call, with zero for the arguments left out. */
#define KERNEL(...) KERNEL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define KERNEL_PADDED(name, a, b, c, d, e, ...) \
    system_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))

static inline _Noreturn void leave(int status)
{
    for (;;)
        KERNEL(exit_group, status);
}

static inline size_t length(const char *text)
{
    size_t count = 0;
    while (text[count])
        count++;
    return count;
}

/* Writes `text` at `at`, and returns where it ends. */
static inline char *put_text(char *at, const char *text)
{
    while ((*at = *text++))
        at++;
    return at;
}

/* Writes `number` in decimal at `at`, and returns where it ends. */
static inline char *put_number(char *at, unsigned number)
{
    char digits[10];
    int count = 0;
    do {
        digits[count++] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    while (count)
        *at++ = digits[--count];
    *at = '\0';
    return at;
}
