// The libcuda that programs are linked against, which answers everything with error 34.
int cuInit(unsigned flags) { return (void)flags, 34; }
int cuDriverGetVersion(int *version) { return (void)version, 34; }
