"""The paper's rule by hand in CUDA, a warp to a problem, for at most 32 features. Needs CuPy.

It is a baseline for training alone: every row in every epoch, at one rate, and the last model.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

MAX_FEATURES = 32

SOURCE = r"""
__device__ __forceinline__ float total(float a) {
  for (int m = 16; m; m >>= 1) a += __shfl_xor_sync(~0u, a, m);
  return a;
}
extern "C" __global__ void __launch_bounds__(128) train(
    float* points, float* gradients, float* normals, float* offsets, const float* __restrict__ X,
    const float* __restrict__ sign, const float* __restrict__ pool,
    const float* __restrict__ margins,
    int n, int epochs, float rate, float alpha, float saturation, float cap) {
  __shared__ __align__(16) float scratch[4][4][32];
  const int l = threadIdx.x & 31; const long b = blockIdx.x * 4L + (threadIdx.x >> 5);
  float (*s)[32] = scratch[threadIdx.x >> 5];
  const bool in = l < D; const int c = in ? l : 0;
  float P[D], G[D];  // lane l holds point l and its gradient, and entry l of every vector
  #pragma unroll
  for (int j = 0; j < D; j++) {
    P[j] = points[(b * D + c) * D + j]; G[j] = gradients[(b * D + c) * D + j];
  }
  float normal = in ? normals[b * D + l] : 0, offset = offsets[b], margin = margins[b];
  X += b * n * D; sign += b * n; pool += b * 128 * D;
  for (int e = 0; e < epochs; e++) {
    float next = X[c], next_y = sign[0];
    for (int i = 0; i < n; i++) {
      float x = in ? next : 0, y = next_y; int ahead = min(i + 1, n - 1);
      next = X[ahead * D + c]; next_y = sign[ahead];
      float lam = y * (total(normal * x) + offset);
      if (lam >= margin) continue;
      float target = pool[(((i + e) & 63) * 2 + (y < 0)) * D + c];
      s[0][l] = x; __syncwarp();
      float far = 0;
      #pragma unroll
      for (int j = 0; j < D; j++) { float o = P[j] - s[0][j]; far += o * o; }
      unsigned bits = in ? __float_as_uint(far) : ~0u;
      int k = __ffs(__ballot_sync(~0u, bits == __reduce_min_sync(~0u, bits))) - 1;
      if (l == k) {
        #pragma unroll
        for (int j = 0; j < D; j++) { s[1][j] = P[j]; s[2][j] = G[j]; }
      }
      __syncwarp();
      float p = in ? s[1][l] : 0, g = in ? s[2][l] : 0, v = in ? target - p : 0;
      float q = total(g * g), gv = total(g * v), vv = total(v * v);
      float length = fminf(rate * fminf(margin - lam, saturation), cap * rsqrtf(q));
      float t = (v - (q * alpha * alpha >= 1 && gv < 0 ? g * gv / q : 0))
          * length * rsqrtf(vv + 1e-30f);
      float lift = total(normal * t), stretch = 1 + total(g * t);
      float shrink = rsqrtf(stretch * stretch + lift * lift * q);
      float turned = (stretch * g + lift * q * normal) * shrink * shrink;
      normal = (stretch * normal - lift * g) * shrink;
      offset = -total(normal * (p + t));
      s[0][l] = t; s[3][l] = turned; __syncwarp();
      float before = 0, moved = 0, mine = l == k;
      #pragma unroll
      for (int j = 0; j < D; j++) {
        before += G[j] * s[2][j]; moved += G[j] * s[0][j]; P[j] += mine * s[0][j];
      }
      before /= q; float after = before * stretch - moved;
      #pragma unroll
      for (int j = 0; j < D; j++) G[j] += after * s[3][j] - before * s[2][j];
      __syncwarp();
    }
  }
  if (in) {
    #pragma unroll
    for (int j = 0; j < D; j++) {
      points[(b * D + l) * D + j] = P[j]; gradients[(b * D + l) * D + j] = G[j];
    }
    normals[b * D + l] = normal; offsets[b] = offset;
  }
}
"""


def trainer(tasks: Any, model: Any) -> Callable[[], list[Any]]:
    """A function that trains a copy of a batch's simplices, and waits for the result.

    The batch is on the GPU, and its size is a multiple of 4. All but the margin is shared.
    """
    import cupy as cp

    (size, n, d), config = tasks.rows.x.shape, tasks.config
    kernel = cp.RawKernel(f"#define D {d}\n{SOURCE}", "train", options=("--use_fast_math",))
    start = [cp.from_dlpack(a) for a in model]
    tables = [cp.from_dlpack(a) for a in (tasks.rows.x, tasks.rows.sign, tasks.pool, config.margin)]
    settings = config.learning_rate, config.alpha, config.saturation, config.step_cap
    numbers = np.int32(n), np.int32(tasks.max_epochs[0]), *(np.float32(a[0]) for a in settings)

    def run() -> list[Any]:
        trained = [a.copy() for a in start]
        kernel((size // 4,), (128,), (*trained, *tables, *numbers))
        cp.cuda.Device().synchronize()
        return trained

    return run
