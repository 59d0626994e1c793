_target_: avforensics.datasets.folder.Folder
root: ???
label: null # real or fake for every clip; otherwise from subfolders of those names
identity: null # `folder` for a folder a speaker, or a regular expression whose first group is the speaker, such as '^([^/]+)/'
