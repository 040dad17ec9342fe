version: 1
# Or save a GPU node's own report: srun --gpus 1 cudapin probe -o node.yaml
targets:
  - {driver: "550.54.15", gpus: [a100], glibc: "2.28"}
image:
  copy: ["report.sh:/usr/local/bin/report"]
  run: report
