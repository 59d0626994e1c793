# What the small sync model reads: the stored features that every method shares.
defaults: [cpu]
