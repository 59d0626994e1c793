_target_: extension.TwoFolders
root: ???
