/* What the driver shares with the libraries above it. Statuses are CUDA's. */
#include <stddef.h>

enum { OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100 };
enum { ORDINARY_MEMORY, PINNED_MEMORY, DEVICE_MEMORY }; /* as enum cudaMemoryType */

int standin_start(void);        /* cuInit */
int standin_visible(void);      /* how many cards this process sees */
int standin_card(int ordinal);  /* from CUDA's numbering to NVML's */
int standin_enter(void);        /* any call that needs a context, and so fails after a kernel has */
int standin_has_context(void);
int standin_wait(void);         /* any call that waits for the card: a late fault surfaces here */
int standin_launch(void);
int standin_fault(const char *where); /* the status that is planted for this call, or 0 */
int standin_allocate(void **at, size_t size, int kind);
int standin_free(void *at);
int standin_memory_kind(const void *at);
size_t standin_free_bytes(void);

/* Define a function by name alone, whatever a header says of its arguments. */
#define DEFINE(name, arguments, ...) \
    int standin_##name arguments __asm__(#name); int standin_##name arguments { __VA_ARGS__; }
#define DOES_NOTHING(name) DEFINE(name, (void), return 0)
#define MAKES_HANDLE(name) DEFINE(name, (void **handle), *handle = calloc(1, 1 << 16); return 0)
