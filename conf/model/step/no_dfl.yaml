# This is what ablation=no_dfl sets, and explains.
head: {bins: 1}
