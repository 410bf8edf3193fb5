"""What the FFT functions and FFT convolution share. Each lane of a vector works on a signal of its own."""
