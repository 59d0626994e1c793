defaults: [cpu]
