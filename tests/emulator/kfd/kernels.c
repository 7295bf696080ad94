/*
 * The one kernel that is executed: HIP's own for copying. It is known by its name, which is in the
 * code objects that ROCr lists for a debugger.
 */
#include <elf.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "kfd.h"

#define COPY_KERNEL "__amd_rocclr_copyBuffer.kd"
#define IN_MEMORY "memory://"

struct copy_arguments {
    uint64_t from, to, size;
};

static const struct r_debug *code_objects;

void kernels_set_debug_list(uint64_t address)
{
    code_objects = (const struct r_debug *)address;
}

/* The symbol's value, or 0. */
static uint64_t find_symbol(const char *image, const char *name)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);

    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image + table->sh_offset);

        for (size_t i = 0; table->sh_type == SHT_DYNSYM && i < table->sh_size / sizeof *symbols;
             i++)
            if (strcmp(image + sections[table->sh_link].sh_offset + symbols[i].st_name, name) == 0)
                return symbols[i].st_value;
    }
    return 0;
}

/* The code object that is loaded closest below the address. */
static const struct link_map *code_object_at(uint64_t address)
{
    const struct link_map *found = NULL;

    for (const struct link_map *map = code_objects ? code_objects->r_map : NULL; map;
         map = map->l_next)
        if (map->l_addr <= address && (!found || map->l_addr > found->l_addr))
            found = map;
    return found;
}

/* A name is like "memory://PID#offset=0x7f00&size=100". HIP keeps that image while it is loaded. */
static bool is_copy_kernel(uint64_t kernel)
{
    const struct link_map *map = code_object_at(kernel);

    if (!map || strncmp(map->l_name, IN_MEMORY, strlen(IN_MEMORY)) != 0)
        return false;

    const char *image = (const char *)strtoull(strchr(map->l_name, '=') + 1, NULL, 16);

    return kernel == map->l_addr + find_symbol(image, COPY_KERNEL);
}

void kernels_run(uint64_t kernel, const void *arguments)
{
    const struct copy_arguments *copy = arguments;

    if (is_copy_kernel(kernel))
        buffers_copy(copy->to, copy->from, copy->size);
}
