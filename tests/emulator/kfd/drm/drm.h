/* linux/kfd_ioctl.h includes this name, which Debian's kernel headers leave to libdrm. */
#pragma once

#include <libdrm/drm.h>
