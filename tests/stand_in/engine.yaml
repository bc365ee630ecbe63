default: {}
protocols: {fast: {}, balanced: {}, paper: {}}
