#pragma once

#define PROJECT_NAME_MAX 256

/*
 * The key that history is filed under, the same in every checkout: GPUGATE_PROJECT, else the
 * address of the git remote "origin" above the working folder, else "default".
 */
void project_name(char name[PROJECT_NAME_MAX]);
