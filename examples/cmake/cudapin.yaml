version: 1
for: [cmake]
