from raysgns.cli import main

main()
