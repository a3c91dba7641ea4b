// A Pillion worker. Run it with `go run worker.go`.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type record struct{ Receipt, Key, Value string }
type body map[string]any

var pillion = cmp.Or(os.Getenv("PILLION_URL"), "http://127.0.0.1:8480")
var client = http.Client{Timeout: 30 * time.Second}

// Your work goes here. Return an error to have the record delivered again later.
func handle(r record) error {
	var order struct{ Order int }
	if err := json.Unmarshal([]byte(r.Value), &order); err != nil {
		return err
	}
	fmt.Printf("order %d from %s\n", order.Order, r.Key)
	return nil
}

func call(name string, request body, result any) error {
	text, _ := json.Marshal(request)
	reply, err := client.Post(pillion+"/v1/"+name, "application/json", bytes.NewReader(text))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if text, err = io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		return cmp.Or(err, fmt.Errorf("%s", text))
	}
	return json.Unmarshal(text, result)
}

func workOnABatch() error {
	var batch struct{ Records []record }
	// Take no more than fits in the lease (30 s). The short wait lets a stop be noticed.
	if err := call("receive", body{"max_records": 10, "wait_ms": 2000}, &batch); err != nil {
		return err
	}
	done := []string{}
	for _, r := range batch.Records {
		if failure := handle(r); failure == nil {
			done = append(done, r.Receipt)
		} else if err := call("nack", body{"receipts": []string{r.Receipt}, "reason": failure.Error()}, &body{}); err != nil {
			return err
		}
	}
	return call("ack", body{"receipts": done}, &body{})
}

func main() {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	for running.Err() == nil {
		if err := workOnABatch(); err != nil {
			// The sidecar is not up yet, or is restarting. What was not acked comes again.
			log.Println("waiting for the sidecar:", err)
			time.Sleep(time.Second)
		}
	}
}
