/*
 * A recipe as the stages of a build, each with the key under which its result is cached. A key
 * stands for its stage and all before it.
 */
#pragma once

#include "control/build/recipe.h"
#include "wire/node.h"

#define KEY_SIZE 65

typedef enum {
    STAGE_IMAGE,   /* unpacks the layers */
    STAGE_SYSTEM,  /* provision_system() */
    STAGE_ACCOUNT, /* makes the default user */
    STAGE_STEP,
} StageKind;

typedef struct {
    StageKind kind;
    const Step *step;
    bool changes_disk;
    bool forced;
    char key[KEY_SIZE];
} Stage;

typedef struct {
    GArray *stages;
    bool forced;        /* any stage is */
    char key[KEY_SIZE]; /* of the version */
} Plan;

/* `origin` stands for the files and settings of the image or template. */
void plan_make(Plan *plan, const Recipe *recipe, const char *origin, Resources resources);
void plan_clear(Plan *plan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

/* Fills `list` with the keys of the layers that the build may start from. */
TextList plan_layers(const Plan *plan, Buffer *list);
/* How many stages are done once that many of those layers are. */
unsigned plan_stages_behind(const Plan *plan, unsigned layers);
