from gangline.cli.app import main

main()
