package main

// A failure ends one benchmark, and the others still run. It travels as a panic,
// so check and must may be called only on the goroutine that called attempt.
type failure struct{ err error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// attempt calls work, and returns the error of a check that failed in it.
func attempt(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}
