version: 1
for: [cudarc]
