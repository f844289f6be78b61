/* cuDNN 8's way of loading its parts, for the doctor's tests, which need no wheel.
 * -DPART builds a sub-library; without it, the main one that loads them. */
#ifdef PART
long version(void) { return VERSION; }
#else
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

long cudnnGetVersion(void) { return VERSION; }

static int check(const char *name) {
    void *part = dlopen(name, RTLD_NOW);
    if (!part) {
        fprintf(stderr, "Could not load library %s. Error: %s\n", name, dlerror());
        abort();
    }
    return ((long (*)(void))dlsym(part, "version"))() == VERSION ? 0 : 14;
}
int cudnnAdvInferVersionCheck(void) { return check("libcudnn_adv_infer.so.8"); }
int cudnnAdvTrainVersionCheck(void) { return check("libcudnn_adv_train.so.8"); }
#endif
