// A double of Python that only answers src/image/pack/compile.py's protocol, whose files are its last two arguments.
// A module's "bytecode" is its path in the image, then its source. It also adds each such path to the file named LOG.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int version(void);

static void write_record(FILE *output, const char *bytes, uint32_t length) {
    fwrite(&length, sizeof length, 1, output);
    fwrite(bytes, 1, length, output);
}

int main(int count, char **arguments) {
    static char jobs[1 << 20], record[1 << 16];
    if (count < 3) return printf("python with library %d\n", version()) < 0;
    FILE *input = fopen(arguments[count - 2], "rb"), *output = fopen(arguments[count - 1], "wb"), *log = fopen(LOG, "a");
    size_t size = fread(jobs, 1, sizeof jobs, input);
    write_record(output, "double-311", 10);
    for (char *source = jobs; source < jobs + size;) {
        char *name = source + strlen(source) + 1;
        int length = sprintf(record, "%s: ", name);
        FILE *file = fopen(source, "rb");
        length += fread(record + length, 1, sizeof record - length, file);
        fclose(file);
        write_record(output, record, strstr(record, "not Python") ? 0 : length);
        memset(record, 0, sizeof record);
        fprintf(log, "%s\n", name);
        source = name + strlen(name) + 1;
    }
    return fclose(output) | fclose(log);
}
