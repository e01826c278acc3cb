//go:build !race

package cluster

const raceFlag = "-race=false"
