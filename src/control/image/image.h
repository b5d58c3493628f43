/*
 * A container image for linux/amd64, from a registry or an archive. Everything here blocks, so it
 * belongs on a worker, and needs the same little memory for an image of any size.
 */
#pragma once

#include <stdatomic.h>

#include "control/image/source.h"
#include "wire/message.h"

typedef struct Image Image;

/* No text is NULL. */
typedef struct {
    const char *digest;   /* "sha256:...": the same exactly when files and settings are */
    TextList environment; /* NAME=value */
    const char *user, *directory;
    TextList entrypoint;
} ImageConfig;

typedef struct {
    const char *user, *password;
} RegistryLogin;

/*
 * `reference` is [HOST[:PORT]/]NAME[:TAG][@DIGEST], and `login` may be NULL. Reads no layer yet.
 * Success shows that the registry lets this login pull the image. Setting `*abandoned`, which must
 * outlive the image, ends any download.
 */
Image *image_open_registry(const char *reference, const RegistryLogin *login,
                           const atomic_bool *abandoned, GError **error);
/*
 * A tar, compressed or not, of an OCI layout or from `docker save`. `tag` picks among several
 * images, and may be NULL. The source must outlive the image.
 */
Image *image_open_archive(Source archive, const char *tag, GError **error);
void image_free(Image *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Image, image_free)

const ImageConfig *image_config(const Image *image);

/* Gets one line for each layer, before its work begins. */
typedef void (*ImageProgress)(const char *line, void *data);

/*
 * Unpacks the layers onto the blank disk of a running sandbox, and verifies each. After a failure
 * that disk is of no use. Killing the sandbox ends this.
 */
bool image_apply(Image *image, const char *sandbox, ImageProgress progress, void *data,
                 GError **error);
