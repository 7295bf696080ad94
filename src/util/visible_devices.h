/* The variables that hide GPUs from a runtime, or reorder them. */
#pragma once

#define ENV_ROCR_VISIBLE "ROCR_VISIBLE_DEVICES"
#define ENV_HIP_VISIBLE "HIP_VISIBLE_DEVICES"
#define ENV_CUDA_VISIBLE "CUDA_VISIBLE_DEVICES"
#define ENV_GPU_ORDINAL "GPU_DEVICE_ORDINAL"

/* For an array's initializer. */
#define ENV_GPU_FILTERS ENV_ROCR_VISIBLE, ENV_HIP_VISIBLE, ENV_CUDA_VISIBLE, ENV_GPU_ORDINAL
