from encoder_jax.cli.main import main

main()
