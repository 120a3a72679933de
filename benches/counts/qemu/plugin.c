/* A qemu plugin that counts a program's instructions by function. Before each line that the program
 * prints, it prints a line for each block of code that has run since the last: a tab, the
 * instructions, a tab and the function. The program must have one thread. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Debian has no package with qemu's header. */
size_t qemu_plugin_tb_n_insns(const void *tb);
void *qemu_plugin_tb_get_insn(const void *tb, size_t index);
const char *qemu_plugin_insn_symbol(const void *insn);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *tb, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_syscall_cb(
    uint64_t id, void (*)(uint64_t, unsigned, int64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                          uint64_t, uint64_t, uint64_t, uint64_t));

int qemu_plugin_version = API_VERSION;

struct block {
    const char *function;
    uint64_t instructions, runs;
    struct block *next;
};

/* The blocks that have run since the last line. */
static struct block *pending;

static void on_run(unsigned cpu, void *data) {
    struct block *block = data;
    if (block->runs++ == 0) {
        block->next = pending;
        pending = block;
    }
}

static void on_translation(uint64_t id, void *tb) {
    struct block *block = calloc(1, sizeof *block);
    if (!block) abort();
    block->function = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(tb, 0));
    block->instructions = qemu_plugin_tb_n_insns(tb);
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_run, 0, block);
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number, uint64_t descriptor,
                           uint64_t a2, uint64_t a3, uint64_t a4, uint64_t a5, uint64_t a6,
                           uint64_t a7, uint64_t a8) {
    if (number != WRITE || descriptor != 1) return;
    for (; pending; pending = pending->next) {
        printf("\t%" PRIu64 "\t%s\n", pending->instructions * pending->runs,
               pending->function ? pending->function : "");
        pending->runs = 0;
    }
    fflush(stdout);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
