/* What KFD, amdgpu's compute driver, publishes in sysfs. Both AMD back ends need it. */
#ifndef DEVICES_KFD_H
#define DEVICES_KFD_H

#include "devices/backend.h"

/* Chooses where sysfs is, for the calls below. `sysfs_root` must outlive them. */
void kfd_open(const char *sysfs_root);

/* Adds the architecture and the ordinal to a device that has its id, if KFD knows the card. */
void kfd_identify(struct device *device);

void kfd_read_processes(const struct device *device, int index, struct device_processes *found);

#endif
