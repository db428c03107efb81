/* Prints the error of each system call when it is given bad arguments. Run it only in a container. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    for (long number = 0; number < 512; number++) {
        pid_t child = fork();
        if (child == 0) {
            ualarm(50000, 0);
            _exit(syscall(number, -2L, -2L, -2L, -2L, -2L, -2L) < 0 ? errno : 0);
        }
        int status;
        waitpid(child, &status, 0);
        printf("%ld %d\n", number, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
        fflush(stdout);
    }
}
