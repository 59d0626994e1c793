from avforensics.cli import main

main()
