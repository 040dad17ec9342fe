// The smoke test's kernels. `values` holds `rows` rows of `width` floats, one row for each image.

// One thread for each value.
extern "C" __global__ void add_bias_relu(float *values, const float *bias, int width, int rows) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < width * rows) {
        values[index] = fmaxf(values[index] + bias[index % width], 0.0f);
    }
}

// One thread for each row. Logarithms, because probabilities flatten out near 0 and 1 and would hide errors.
extern "C" __global__ void add_bias_log_softmax(float *values, const float *bias, int width, int rows) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= rows) {
        return;
    }
    float *row = values + index * width;
    float largest = row[0] + bias[0];
    for (int i = 0; i < width; i++) {
        row[i] += bias[i];
        largest = fmaxf(largest, row[i]);
    }
    float total = 0.0f;
    for (int i = 0; i < width; i++) {
        total += expf(row[i] - largest);
    }
    for (int i = 0; i < width; i++) {
        row[i] -= largest + logf(total);
    }
}
