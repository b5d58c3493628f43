#include "nodemgr/steer.h"

#include <linux/bpf.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "nodemgr/file.h"

#define BACKLOG 1024
/* The guest is near, so more would only hold memory. */
#define TCP_BUFFER_SIZE (512 * 1024)
#define UDP_BUFFER_SIZE (1024 * 1024)

/* clang-format off */
#define MOVE(to, from)            {BPF_ALU64 | BPF_MOV | BPF_X, to, from}
#define SET(to, value)            {BPF_ALU64 | BPF_MOV | BPF_K, to, .imm = (value)}
#define ADD(to, value)            {BPF_ALU64 | BPF_ADD | BPF_K, to, .imm = (value)}
#define LOAD(to, base, offset)    {BPF_LDX | BPF_MEM | BPF_W, to, base, offset}
#define STORE(base, offset, from) {BPF_STX | BPF_MEM | BPF_W, base, from, offset}
#define SET_MAP(to, fd)           {BPF_LD | BPF_IMM | BPF_DW, to, BPF_PSEUDO_MAP_FD, .imm = (fd)}, {0}
#define SKIP_IF_NULL(what, count) {BPF_JMP | BPF_JEQ | BPF_K, what, .off = (count)}
#define CALL(helper)              {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_##helper}
#define RETURN                    {BPF_JMP | BPF_EXIT}
/* clang-format on */

/* The kernel wants every byte beyond a command's own fields to be zero. */
#define BPF(command, ...) call_bpf(command, &(const union bpf_attr){__VA_ARGS__})

static int call_bpf(enum bpf_cmd command, const union bpf_attr *attributes)
{
    return (int)syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

/* `sockets` is a map from the IP protocol to its socket. */
static int load_program(int sockets)
{
    const struct bpf_insn program[] = {
        MOVE(BPF_REG_6, BPF_REG_1),

        /* socket = sockets[lookup->protocol] */
        LOAD(BPF_REG_2, BPF_REG_6, offsetof(struct bpf_sk_lookup, protocol)),
        STORE(BPF_REG_10, -4, BPF_REG_2),
        SET_MAP(BPF_REG_1, sockets),
        MOVE(BPF_REG_2, BPF_REG_10),
        ADD(BPF_REG_2, -4),
        CALL(map_lookup_elem),
        SKIP_IF_NULL(BPF_REG_0, 7),

        /* lookup->socket = socket */
        MOVE(BPF_REG_7, BPF_REG_0),
        MOVE(BPF_REG_1, BPF_REG_6),
        MOVE(BPF_REG_2, BPF_REG_7),
        SET(BPF_REG_3, 0),
        CALL(sk_assign),
        MOVE(BPF_REG_1, BPF_REG_7),
        CALL(sk_release),

        SET(BPF_REG_0, SK_PASS),
        RETURN,
    };
    return BPF(BPF_PROG_LOAD, .prog_type = BPF_PROG_TYPE_SK_LOOKUP,
               .insn_cnt = G_N_ELEMENTS(program), .insns = (uintptr_t)program,
               .license = (uintptr_t) "Apache-2.0", .expected_attach_type = BPF_SK_LOOKUP);
}

static bool add_socket(int sockets, uint32_t protocol, uint64_t fd)
{
    return BPF(BPF_MAP_UPDATE_ELEM, .map_fd = (uint32_t)sockets, .key = (uintptr_t)&protocol,
               .value = (uintptr_t)&fd) == 0;
}

static int attach(int tcp, int udp, GError **error)
{
    auto_fd int network = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, error);
    if (network < 0)
        return -1;
    auto_fd int sockets =
        BPF(BPF_MAP_CREATE, .map_type = BPF_MAP_TYPE_SOCKMAP, .key_size = sizeof(uint32_t),
            .value_size = sizeof(uint64_t), .max_entries = IPPROTO_UDP + 1);
    bool filled = sockets >= 0 && add_socket(sockets, IPPROTO_TCP, (uint64_t)tcp) &&
                  add_socket(sockets, IPPROTO_UDP, (uint64_t)udp);
    auto_fd int program = filled ? load_program(sockets) : -1;
    int link = program < 0 ? -1
                           : BPF(BPF_LINK_CREATE, .link_create = {.prog_fd = (uint32_t)program,
                                                                  .target_fd = (uint32_t)network,
                                                                  .attach_type = BPF_SK_LOOKUP});
    if (link < 0)
        fail_errno(error, "cannot attach a BPF socket lookup to the jail's network");
    return link;
}

static bool set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

static bool bind_anywhere(int fd)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

/* Connections inherit the options. If the gateway dies they are reset, not ended as if whole. */
static bool prepare_tcp(int fd)
{
    struct linger reset = {.l_onoff = 1};
    return setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0 &&
           set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, TCP_BUFFER_SIZE) &&
           set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, TCP_BUFFER_SIZE) && bind_anywhere(fd) &&
           listen(fd, BACKLOG) == 0;
}

static bool prepare_udp(int fd)
{
    return set_option(fd, IPPROTO_IP, IP_RECVORIGDSTADDR, true) &&
           set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, UDP_BUFFER_SIZE) && bind_anywhere(fd);
}

static int keep(FdList *fds, int fd)
{
    if (fd >= 0)
        fds->fds[fds->count++] = fd;
    return fd;
}

bool steer_open(FdList *fds, GError **error)
{
    int tcp = keep(fds, socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    int udp = keep(fds, socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    int packets = keep(fds, socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW));
    if (tcp < 0 || udp < 0 || packets < 0 || !prepare_tcp(tcp) || !prepare_udp(udp))
        return fail_errno(error, "cannot make the gateway's sockets");
    return keep(fds, attach(tcp, udp, error)) >= 0;
}
