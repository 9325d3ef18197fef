// Package list has what package slices lacks.
package list

// Where returns the items that keep holds for, in a new slice.
func Where[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
