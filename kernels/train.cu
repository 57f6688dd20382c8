// The forward pass, backward pass and update of a small classifier. Matrices are row-major.
//
// The simulated GPU compiles this file for the CPU, so threads may not talk to each other. VT_FOOTPRINT tells
// its race check what each kernel touches.
#ifndef VT_FOOTPRINT
#define VT_FOOTPRINT(...)
#endif

#define VT_THREAD (blockIdx.x * blockDim.x + threadIdx.x)

// y = x w + bias. One thread for each element of y.
extern "C" __global__ void vt_linear(float* y, const float* x, const float* w, const float* bias, unsigned rows,
                                     unsigned inputs, unsigned outputs) {
    VT_FOOTPRINT(writes(y, rows * outputs), reads(x, rows * inputs), reads(w, inputs * outputs), reads(bias, outputs));
    unsigned i = VT_THREAD;
    if (i >= rows * outputs) return;
    unsigned row = i / outputs, output = i % outputs;
    float sum = bias[output];
    for (unsigned input = 0; input < inputs; input++) sum += x[row * inputs + input] * w[input * outputs + output];
    y[i] = sum;
}

// dx = dy w'. One thread for each element of dx.
extern "C" __global__ void vt_linear_backward(float* dx, const float* dy, const float* w, unsigned rows,
                                              unsigned inputs, unsigned outputs) {
    VT_FOOTPRINT(writes(dx, rows * inputs), reads(dy, rows * outputs), reads(w, inputs * outputs));
    unsigned i = VT_THREAD;
    if (i >= rows * inputs) return;
    unsigned row = i / inputs, input = i % inputs;
    float sum = 0;
    for (unsigned output = 0; output < outputs; output++) sum += dy[row * outputs + output] * w[input * outputs + output];
    dx[i] = sum;
}

// dw = x' dy, and dbias sums dy's rows. One thread for each element of dw, then one for each of dbias.
extern "C" __global__ void vt_linear_gradients(float* dw, float* dbias, const float* x, const float* dy,
                                               unsigned rows, unsigned inputs, unsigned outputs) {
    VT_FOOTPRINT(writes(dw, inputs * outputs), writes(dbias, outputs), reads(x, rows * inputs), reads(dy, rows * outputs));
    unsigned i = VT_THREAD;
    if (i >= (inputs + 1) * outputs) return;
    unsigned input = i / outputs, output = i % outputs;
    bool is_bias = input == inputs;
    float sum = 0;
    for (unsigned row = 0; row < rows; row++) sum += (is_bias ? 1 : x[row * inputs + input]) * dy[row * outputs + output];
    *(is_bias ? dbias + output : dw + i) = sum;
}

extern "C" __global__ void vt_relu(float* x, unsigned n) {
    VT_FOOTPRINT(writes(x, n));
    unsigned i = VT_THREAD;
    if (i < n && x[i] < 0) x[i] = 0;
}

// y is what vt_relu left.
extern "C" __global__ void vt_relu_backward(float* dy, const float* y, unsigned n) {
    VT_FOOTPRINT(writes(dy, n), reads(y, n));
    unsigned i = VT_THREAD;
    if (i < n && y[i] <= 0) dy[i] = 0;
}

// Each row's softmax cross-entropy, and the gradient of their mean. One thread for each row.
extern "C" __global__ void vt_cross_entropy(float* losses, float* dlogits, const float* logits,
                                            const unsigned* labels, unsigned rows, unsigned classes) {
    VT_FOOTPRINT(writes(losses, rows), writes(dlogits, rows * classes), reads(logits, rows * classes), reads(labels, rows));
    unsigned row = VT_THREAD;
    if (row >= rows) return;
    const float* z = logits + row * classes;
    float top = z[0], sum = 0;
    for (unsigned c = 1; c < classes; c++) top = fmaxf(top, z[c]);
    for (unsigned c = 0; c < classes; c++) sum += expf(z[c] - top);
    for (unsigned c = 0; c < classes; c++) {
        bool is_label = c == labels[row];
        if (is_label) losses[row] = logf(sum) + top - z[c];
        dlogits[row * classes + c] = (expf(z[c] - top) / sum - (is_label ? 1 : 0)) / rows;
    }
}

extern "C" __global__ void vt_descend(float* parameter, const float* gradient, float rate, unsigned n) {
    VT_FOOTPRINT(writes(parameter, n), reads(gradient, n));
    unsigned i = VT_THREAD;
    if (i < n) parameter[i] -= rate * gradient[i];
}
