/* A libcuda.so.1 whose functions are those of stand_in_driver.py, in the process that loads it. */

int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleStringFlags(const char *, void *);

void *(*stand_in_find)(const char *);

static void *find(const char *name) {
    if (!stand_in_find) {
        int state = PyGILState_Ensure();
        PyRun_SimpleStringFlags("__import__('stand_in_driver').install()", 0);
        PyGILState_Release(state);
    }
    return stand_in_find(name);
}

int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = find(name);
    if (status) *status = !*found;
    return *found ? 0 : 500;
}

int cuInit(unsigned flags) { return ((int (*)(unsigned))find("cuInit"))(flags); }

int cuDriverGetVersion(int *version) { return ((int (*)(int *))find("cuDriverGetVersion"))(version); }

int cuGetErrorName(int error, const char **name) {
    *name = "CUDA_ERROR_OF_THE_STAND_IN";
    return 0;
}
