"""The code interpreter's server, which E2B's code-interpreter SDKs drive.

server          HTTP
  context       runs one cell at a time on a kernel, and replaces a kernel that has died
    piped       talks to kernel.bash and kernel.cjs
    jupyter     talks to python_kernel, which the zygote forks with the libraries loaded
"""
