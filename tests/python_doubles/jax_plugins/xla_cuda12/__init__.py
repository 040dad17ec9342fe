"""The plugin that makes a build of JAX a CUDA one."""
