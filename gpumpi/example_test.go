package gpumpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kernelc/kernelc/gpumpi"
	"github.com/kernelc/kernelc/launch"
	"github.com/kernelc/kernelc/mpi"
)

func ExampleNew() {
	var (
		world  *mpi.Comm      // from mpi.Init
		device *launch.Device // from launch.Open
		buf    launch.Buffer  // a launch.Memory or a gpuarray.Array
	)
	ctx := context.Background()
	comm, err := gpumpi.New(ctx, world, device, gpumpi.Config{})
	if err != nil {
		log.Fatal(err)
	}
	var status gpumpi.Status
	switch comm.Rank() {
	case 0:
		status, err = comm.Send(ctx, buf, 1, 0)
	case 1:
		status, err = comm.Recv(ctx, buf, 0, 0)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.Len, "bytes by", status.Path)
	if err := comm.Close(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleComm_Allgatherv() {
	var (
		comm     *gpumpi.Comm
		own, all launch.Buffer // own may have another size on each rank
	)
	offsets, err := comm.Allgatherv(context.Background(), all, own)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("rank 0 brought", offsets[1], "bytes of", offsets[comm.Size()])
}

func ExampleComm_NewWindow() {
	var (
		comm          *gpumpi.Comm
		inbox, outbox launch.Buffer
	)
	ctx := context.Background()
	window, err := comm.NewWindow(ctx, inbox)
	if err != nil {
		log.Fatal(err)
	}
	if err := window.Put(ctx, outbox, (comm.Rank()+1)%comm.Size(), 0); err != nil {
		log.Fatal(err)
	}
	if err := window.Close(ctx); err != nil { // now every inbox is filled
		log.Fatal(err)
	}
}
