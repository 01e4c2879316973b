// Package job tests the real kernelc binary, and programs that use its library,
// as jobs under real MPI launchers with real compilers.
//
// The tests look only at what a user could: exit statuses, output, files, the
// compiler's executions and the system calls made.
package job
