"""What a prompted backbone looks at."""
