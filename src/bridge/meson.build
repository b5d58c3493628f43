programs += {'space-bridge': {'sources': files('console.c', 'main.c'), 'dependencies': wire}}
